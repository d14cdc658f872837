package engine

import (
	"errors"
	"fmt"
)

// Package statebackend exports and describes these.
var (
	ErrOverBudget = errors.New("over the memory budget")
	ErrFailed     = errors.New("the state store has failed")
)

// Size formats a number of bytes for an error.
func Size(bytes int64) string {
	if bytes < 1<<20 {
		return fmt.Sprintf("%d bytes", bytes)
	}
	return fmt.Sprintf("%.1f MiB", float64(bytes)/(1<<20))
}
