// Package workloads runs real managers through every recipe and fault, with Go's own scheduling. It holds only tests.
package workloads
