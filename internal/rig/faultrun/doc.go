// Package faultrun tests the lock on three real servers of each backend, with clients in processes of
// their own, while servers, links and clients fail. It has only tests, and they need Linux.
//
// ACTORLOCK_SEED repeats a run's choice of faults, though not its timing.
package faultrun
