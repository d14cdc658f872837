// Package contract has the tests that hold the project to its promises: which package may import
// which, and that no name which a release had is ever taken away.
package contract
