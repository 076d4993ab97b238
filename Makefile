# PKGS narrows test, soak and lint, and ARGS goes to `go test` or the benchmark:
#   make test PKGS=./lock ARGS='-run TestDo -v'
PKGS ?= ./...
ARGS ?=
FUZZTIME ?= 10s

SERVERS = ACTORLOCK_TEST_SERVERS=1 ACTORLOCK_ETCD="$(CURDIR)/bin/etcd"
# The soak runs these on etcd 3.5 too.
ETCD_PKGS = $(shell go list $(PKGS) | grep /etcdbackend)

.PHONY: demo test soak bench lint cross servers

demo:
	go run ./examples/demo
	@echo '4. A bug, found by locktest: deposits under a lock, but with no token (examples/unittest/bug_test.go)'
	@go test -tags bug ./examples/unittest -run WithNoToken -rapid.seed=100 -rapid.nofailfile | grep -E '^ +[0-9.]+s  '

test: servers
	$(SERVERS) go test -race -count=1 $(PKGS) $(ARGS)

# Packages take turns: under -race, the test of 100,000 locks on etcd needs both of two cores to keep its sessions.
soak: servers bin/etcd-3.5
	$(SERVERS) ACTORLOCK_SOAK=1 go test -race -count=1 -p 1 -timeout 3h $(PKGS) $(ARGS)
	$(if $(ETCD_PKGS),$(SERVERS) ACTORLOCK_ETCD="$(CURDIR)/bin/etcd-3.5" go test -race -count=1 $(ETCD_PKGS) $(ARGS))
	scripts/fuzz.sh $(FUZZTIME) $(PKGS)

bench: servers
	$(SERVERS) go run ./bench $(ARGS)

lint:
	@unformatted=$$(gofmt -l .) && test -z "$$unformatted" || { echo "run gofmt -w on:" $$unformatted; exit 1; }
	go vet $(PKGS)
	go tool -modfile=tools/lint.mod golangci-lint run --allow-parallel-runners $(PKGS)

# Vet compiles the tests too.
cross:
	GOOS=darwin GOARCH=arm64 go vet $(PKGS)
	GOOS=windows GOARCH=amd64 go vet $(PKGS)
	GOOS=linux GOARCH=386 go vet $(PKGS)

servers: bin/etcd
	@scripts/install-test-deps.sh

bin/etcd bin/etcd-3.5: bin/%: tools/%.mod tools/%.sum
	go build -modfile=$< -o $@ go.etcd.io/etcd/server/v3
