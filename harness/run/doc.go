// Package run plans and runs jobs. It decides what is reused, what runs where
// and what is stored, and knows no stage, engine or runtime by name.
//
// # A run
//
// NewPlan asks each stage for its jobs, and collects every mistake. One goroutine then owns the schedule. As files
// are hashed and inputs finish, the resolver gathers the facts about each job, and one pure function decides
// whether it is reused, skipped or measured. A job that must be measured goes to a worker on a free device, which
// measures, checks and stores it. The GPU lock, the host checks and the serving units are touched only when the
// first GPU job has to run.
//
// One checkpoint is hashed and verified while another has the GPU. With stop_units, all hashing comes first, to
// keep the service's downtime short.
//
// A dry run takes each job up to the start of its container, so the line that it prints cannot differ from what
// runs.
//
// # Reuse
//
// The protocol of verify is only its verifier. Evidence dated over 10 minutes in the future counts as the oldest,
// so a wrong clock hides no later result.
//
// A stage can call a stored result outdated without changing its key. An earlier release's result is thus reused
// where its numbers still hold, and can stand for a reference that is deleted.
//
// A packed reference's jobs copy their results into the store, so that reuse, gates, faults and tables treat it as
// any other reference.
//
// # Recovery
//
// A run holds a lock on its scratch folder, whose path is its containers' label census.owner. The kernel drops the
// lock even on SIGKILL, so the next census knows what is abandoned, and touches nothing else. It removes the
// containers, waits for GPU memory, and then starts the units that were noted on disk before they were stopped.
package run
