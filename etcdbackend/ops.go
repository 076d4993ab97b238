package etcdbackend

import pb "go.etcd.io/etcd/api/v3/etcdserverpb"

func putOp(key string, value []byte, lease int64) *pb.RequestOp {
	return &pb.RequestOp{Request: &pb.RequestOp_RequestPut{RequestPut: &pb.PutRequest{Key: []byte(key), Value: value, Lease: lease}}}
}

// touchOp writes a key as it is.
func touchOp(key string) *pb.RequestOp {
	return &pb.RequestOp{Request: &pb.RequestOp_RequestPut{RequestPut: &pb.PutRequest{Key: []byte(key), IgnoreValue: true, IgnoreLease: true}}}
}

func deleteOp(key string) *pb.RequestOp {
	return &pb.RequestOp{Request: &pb.RequestOp_RequestDeleteRange{RequestDeleteRange: &pb.DeleteRangeRequest{Key: []byte(key)}}}
}

func rangeOp(request *pb.RangeRequest) *pb.RequestOp {
	return &pb.RequestOp{Request: &pb.RequestOp_RequestRange{RequestRange: request}}
}

func getOp(key string) *pb.RequestOp { return rangeOp(&pb.RangeRequest{Key: []byte(key)}) }

// keysOp reads keys with their leases, which tell tickets from strays. Since 3.7 a read of only keys leaves those out,
// unless it sorts by value.
func keysOp(from, to string) *pb.RequestOp {
	return rangeOp(&pb.RangeRequest{Key: []byte(from), RangeEnd: []byte(to), KeysOnly: true, SortTarget: pb.RangeRequest_VALUE})
}

// queueRange covers a queue, and stops short of its long payloads.
func queueRange(prefix string) *pb.RangeRequest {
	return &pb.RangeRequest{Key: []byte(prefix), RangeEnd: []byte(prefix + payloadMark)}
}

// unchangedSince holds if a key was last written at this revision.
func unchangedSince(key string, revision int64) *pb.Compare {
	return &pb.Compare{Key: []byte(key), Target: pb.Compare_MOD, TargetUnion: &pb.Compare_ModRevision{ModRevision: revision}}
}

// findNothing returns conditions that hold if these reads would find no key.
func findNothing(reads []*pb.RequestOp) []*pb.Compare {
	conditions := make([]*pb.Compare, len(reads))
	for i, read := range reads {
		keys := read.GetRequestRange()
		conditions[i] = createdAt(keys.Key, keys.RangeEnd, 0)
	}
	return conditions
}

// createdAt holds if every key in a range was created at this revision, or with 0, if there is none.
func createdAt(key, rangeEnd []byte, revision int64) *pb.Compare {
	return &pb.Compare{Key: key, RangeEnd: rangeEnd, Target: pb.Compare_CREATE, TargetUnion: &pb.Compare_CreateRevision{CreateRevision: revision}}
}

// ifCreated does writes only if key was created at this revision, or with 0, does not exist.
func ifCreated(key string, revision int64, writes ...*pb.RequestOp) *pb.RequestOp {
	return &pb.RequestOp{Request: &pb.RequestOp_RequestTxn{RequestTxn: &pb.TxnRequest{
		Compare: []*pb.Compare{createdAt([]byte(key), nil, revision)},
		Success: writes,
	}}}
}

// applied reports whether an ifCreated changed its key. That its condition held is not enough: etcd tests
// all the conditions of a transaction first, so two deletes of one ticket both pass.
func applied(reply *pb.ResponseOp) bool {
	if writes := reply.GetResponseTxn().GetResponses(); len(writes) > 0 {
		reply = writes[0]
	}
	return reply.GetResponsePut() != nil || reply.GetResponseDeleteRange().GetDeleted() > 0
}
