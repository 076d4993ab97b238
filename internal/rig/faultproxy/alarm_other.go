//go:build !linux

package faultproxy

import (
	"context"
	"time"
)

type alarm struct{}

func (*alarm) sleepUntil(ctx context.Context, due time.Time) { sleepCoarsely(ctx, time.Until(due)) }

func (*alarm) close() {}
