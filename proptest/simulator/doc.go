// Package simulator lets one seed choose a workload, its faults, and the order of every backend call, reply and
// message. It holds only tests.
package simulator
