// Package proptest checks the lock manager's promises under generated workloads. It holds only tests.
//
// Start here, with the two properties that make it a lock manager: TestMutualExclusion and TestSingleNotification.
// The folders check every promise, and go deeper:
//
//   - workloads runs every recipe and fault on memfake and on real servers, and races real goroutines.
//   - simulator also chooses the order of every backend call, reply and message, and shows that the checks catch
//     deliberate bugs.
//   - explore visits every state of a few small worlds.
//
// Runs are seeded, and a soak starts from a new seed, which it prints. A failure is shrunk, and prints its story and
// the -rapid.seed that replays it. -rapid.checks sets the number of cases: 1 replays only the seed's own.
package proptest
