package engine

import (
	"errors"

	"github.com/dustin/go-humanize"
)

// Package statebackend exports and describes these.
var (
	ErrOverBudget = errors.New("over the memory budget")
	ErrFailed     = errors.New("the state store has failed")
)

// Size formats a number of bytes for an error.
func Size(bytes int64) string { return humanize.IBytes(uint64(bytes)) }
