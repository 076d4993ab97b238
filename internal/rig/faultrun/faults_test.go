//go:build linux

package faultrun

import (
	"context"
	"syscall"
	"time"

	"github.com/actorlock/actorlock/internal/rig/faultrun/history"
	"github.com/actorlock/actorlock/internal/rig/testenv"
	"github.com/actorlock/actorlock/lock"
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
	{"break a lock", breakLock},
	{"drain a client", func(r *run, victim *client) {
		r.holdLock(victim)
		r.shutDown(victim, drainSignal)
	}},
	{"close a client under its work", func(r *run, victim *client) {
		r.hold(victim, true)
		r.shutDown(victim, closeSignal)
	}},
}

// breakLock takes a lock from a holder whose work is stuck. Its lease must end before the next one begins.
func breakLock(r *run, victim *client) {
	operator := r.manager(r.t, r.Addrs(), longTimeout)
	ctx, cancel := context.WithTimeout(r.t.Context(), testenv.Patience)
	defer cancel()
	r.holdLock(victim)
	for _, link := range victim.links {
		link.Delay(100 * time.Millisecond) // so that it is the last to hear
	}
	eviction := history.Eviction{Lock: r.recorder.keptLock(), From: now()}
	defer func() {
		eviction.To = now()
		r.evictions = append(r.evictions, eviction)
	}()
	// On a busy machine the victim may lose its session first.
	if queue := inspect(r.t, operator, eviction.Lock); len(queue) > 0 && queue[0].PID == victim.cmd.Process.Pid {
		must(r.t, unless(operator.Break(ctx, queue[0]), lock.ErrGone))
	}
	r.await("the broken lock to pass to another", r.recorder.isKeptLockTakenOver)
	must(r.t, operator.Close(ctx))
}

// shutDown lets the victim's work go on for a while after the signal, in which its lock must not pass.
func (r *run) shutDown(victim *client, how syscall.Signal) {
	victim.signal(r.t, how)
	time.Sleep(shortTimeout / 10)
	r.letTimePass()
	r.recorder.keepNextLease(0, false)
	victim.awaitSuccess(r.t)
	r.startWorker(victim)
}
