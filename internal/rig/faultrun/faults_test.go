//go:build linux

package faultrun

import (
	"syscall"
	"time"
)

// A fault is inflicted while its victim holds a lock. The run heals all links afterwards.
type fault struct {
	name    string
	inflict func(r *run, victim *client)
}

var clientFaults = []fault{
	{"silence a client", func(r *run, victim *client) {
		r.holdLock(victim)
		for _, link := range victim.links {
			link.Silence()
		}
		r.outlastOrNot()
	}},
	{"lose a client's replies", func(r *run, victim *client) {
		r.holdLock(victim)
		for _, link := range victim.links {
			link.SilenceReplies()
		}
		r.letTimePass()
		for _, link := range victim.links {
			link.Drop()
		}
	}},
	{"pause a client", func(r *run, victim *client) {
		r.holdLock(victim)
		victim.signal(r.t, syscall.SIGSTOP)
		r.outlastOrNot()
		victim.signal(r.t, syscall.SIGCONT)
	}},
	{"kill a client", func(r *run, victim *client) {
		r.holdLock(victim)
		victim.Kill()
		r.startWorker(victim)
	}},
	{"slow a client's link", func(r *run, victim *client) {
		r.holdLock(victim)
		for _, link := range victim.links {
			link.SetBandwidth(1_000_000)
			link.Delay(100 * time.Millisecond)
		}
		r.letTimePass()
	}},
}
