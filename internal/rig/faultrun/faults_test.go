//go:build linux

package faultrun

import (
	"syscall"

	"github.com/actorlock/actorlock/internal/rig/ensemble"
)

// A fault is inflicted while its victim holds a lock. The run heals all links afterwards.
type fault struct {
	name    string
	inflict func(r *run, victim *client)
}

var faults = []fault{
	{"kill the leader", func(r *run, victim *client) {
		leader := r.Servers[r.Leader(r.t)]
		r.holdLock(victim)
		leader.Kill()
		r.letTimePass()
		must(r.t, leader.Restart())
	}},
	{"isolate the leader", func(r *run, victim *client) {
		r.strand(victim, r.Leader(r.t))
	}},
	{"cut a follower off", func(r *run, victim *client) {
		r.strand(victim, (r.Leader(r.t)+1+r.random.IntN(ensemble.Size-1))%ensemble.Size)
	}},
	{"restart the servers in turn", func(r *run, victim *client) {
		r.holdLock(victim)
		for _, i := range r.random.Perm(ensemble.Size) {
			must(r.t, r.Servers[i].Restart())
			r.Leader(r.t)
		}
	}},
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
}

// strand leaves a client with one server, and that server with no peers.
func (r *run) strand(victim *client, server int) {
	for i, link := range victim.links {
		if i != server {
			link.Cut()
		}
	}
	r.holdLock(victim)
	if r.random.IntN(2) == 0 {
		r.Isolate(server)
	} else {
		r.Shun(server)
	}
	r.outlastOrNot()
}
