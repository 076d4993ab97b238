// Package examples has no code of its own. Each directory under it is a small program, and its tests run them all.
//
//	demo       contention, a crashed holder and a stale token
//	counter    processes that count exactly though one is killed, on any backend
//	jobs       an actor that owns a lock
//	unittest   a deterministic test of code that takes a lock
//	singleton  one actor across three processes, which all reach it
//	shards     64 guarded actors, spread over workers that come and go
//	bank       grains in three processes that lose no update, though one is killed
//	metrics    metrics for Prometheus, and a page of who holds and who waits
//	nightly    a job that runs once across a fleet
package examples
