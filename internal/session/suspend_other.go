//go:build !linux

package session

import "time"

func askKernel() time.Duration { return 0 }
