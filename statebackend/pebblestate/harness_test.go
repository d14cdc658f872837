package pebblestate

// must panics, which fails the test at the right line and lets a call stay one expression.
func must[T any](v T, err error) T {
	check(err)
	return v
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}
