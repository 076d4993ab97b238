package main

// A user's program may have these beside the lock.
import (
	_ "github.com/asynkron/protoactor-go/cluster"
	_ "github.com/asynkron/protoactor-go/remote"
	_ "go.opentelemetry.io/otel"

	_ "github.com/actorlock/actorlock/etcdbackend"
)
