package rest

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
)

const problemType = "application/problem+json"

// Problem is an error response, as RFC 9457 describes it.
type Problem struct {
	Status int    `json:"status"`
	Code   string `json:"code"` // stable, for programs
	Title  string `json:"title"`
	Detail string `json:"detail"`
}

func (p *Problem) Error() string { return p.Detail }

// WriteProblem answers a request with an error.
func WriteProblem(w http.ResponseWriter, status int, code, detail string) {
	w.Header().Set("Content-Type", problemType)
	w.WriteHeader(status)
	// A failed write means that the caller has gone.
	_ = json.NewEncoder(w).Encode(Problem{Status: status, Code: code, Title: http.StatusText(status), Detail: detail})
}

// readProblem leaves Code empty if the answer came from something else, such as a proxy.
func readProblem(response *http.Response) *Problem {
	var problem Problem
	if response.Header.Get("Content-Type") != problemType ||
		json.NewDecoder(io.LimitReader(response.Body, 64<<10)).Decode(&problem) != nil {
		problem = Problem{Detail: fmt.Sprintf("%s answered %q; is it allocd, and does it need https://?",
			response.Request.URL.Host, response.Status)}
	}
	// Our clients send only what the daemon of their own release takes.
	if strings.HasPrefix(problem.Detail, "unknown field") || strings.HasPrefix(problem.Detail, "unknown query parameter") {
		problem.Detail += "; the daemon is older than this client, so upgrade it first"
	}
	problem.Status = response.StatusCode
	return &problem
}
