// Package installcheck has only a test, which installs this module the way that a user would.
package installcheck
