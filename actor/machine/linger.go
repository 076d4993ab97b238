package machine

// kept returns the held ticket that may linger, or nil. Requests share it however old it is,
// because the machine looks out for waiters instead.
func (m *Machine) kept() *ticket {
	if t := m.newest(); t != nil && t.phase == held && t.linger > 0 && t.hasRoom() && !t.yields && !m.neverLinger {
		return t
	}
	return nil
}

// linger keeps a ticket whose last lease is over.
func (m *Machine) linger(t *ticket) {
	m.lingering, m.lingerSince = t, m.now
	m.watchNow(t)
}

// yield makes the held tickets go with their last request.
func (m *Machine) yield() {
	for _, t := range m.held {
		t.yields = true
	}
}

func (StopLingering) applyTo(m *Machine) { m.neverLinger = true }

// letGoIfNeeded ends a ticket's lingering: it is in use again, may no longer be kept, or has had its time.
func (m *Machine) letGoIfNeeded() {
	if t := m.lingering; t != nil && (!t.unused() || t != m.kept() || m.since(m.lingerSince) >= t.linger) {
		m.lingering = nil
		m.dropIfUnused(t)
	}
}
