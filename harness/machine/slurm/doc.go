// Package slurm hands a plan to Slurm as jobs with dependencies. It schedules nothing and
// decides no reuse: each job is a small `census run` on its own node, and a last one gathers
// their records into that of the whole census.
//
// Each job decides on its own node whether a stored result will do, because reuse depends on that node's GPU and
// kernel. A job that loads a model also compares its settings. These are the jobs:
//   - verify runs for each checkpoint, without a GPU.
//   - ref runs for each corpus, with its noise floor, once the reference's verify has ended.
//   - cand and explain run for each candidate and corpus, once its verify and the reference's have ended and ref
//     was measured.
//   - The stages that use a server share one job per checkpoint, and scored niah shares one with replies. They
//     start once both verify jobs have ended. Where niah is scored or api compares embeddings, they also wait for
//     the reference's job.
//   - gather runs last, without a GPU.
//
// A job uses only the GPUs in SLURM_JOB_GPUS. After scancel or the time limit, its container gets half of the
// cluster's KillWait to stop. A container on a lost node is removed by the next census there. If Slurm refuses a
// job, those already submitted are cancelled. A submission's folder in the cache can be deleted once its jobs have
// ended.
package slurm
