// Package deadline bounds calls that cannot be cancelled, such as system calls on a hung disk.
package deadline

import "context"

// Call returns what f returns, or the context's error if that ends first. In that case f runs on,
// and a result that it still gets goes to discard, which may be nil.
func Call[T any](ctx context.Context, f func() (T, error), discard func(T)) (T, error) {
	type result struct {
		value T
		err   error
	}
	done := make(chan result)
	go func() {
		value, err := f()
		select {
		case done <- result{value, err}:
		case <-ctx.Done():
			if err == nil && discard != nil {
				discard(value)
			}
		}
	}()
	select {
	case r := <-done:
		return r.value, r.err
	case <-ctx.Done():
		var none T
		return none, ctx.Err()
	}
}
