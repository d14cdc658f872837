package zkcounter_test

import (
	"context"
	"fmt"
	"log"

	"github.com/allocd/allocd/zkcounter"
)

func Example() {
	counter, err := zkcounter.New(zkcounter.Config{Connect: "zk1:2181,zk2:2181,zk3:2181/prod"})
	if err != nil {
		log.Fatal(err)
	}
	defer counter.Close()

	disks := []string{"/mnt/d1", "/mnt/d2"}
	var local uint64
	for slot := range 4 {
		ticket, err := counter.Next(context.Background())
		if err != nil {
			local++
			ticket = local
		}
		fmt.Println(slot, disks[ticket%uint64(len(disks))])
	}
}
