// Package explain finds out where a candidate's KL comes from. It has a Lab score the candidate with parts of the
// reference put back, and looks closer only where the loss is. It knows no engine.
//
// # The search
//
//  1. It compares every tensor with the reference's, as census diff does, and leaves out those that are equal.
//  2. It tries the settings that differ. It then tries the CPU if the KL is over 100 times the mean squared error
//     of the weights, plus 0.01. With no GPU there is nothing to try, so it blames the back end only at 400 times.
//  3. It puts back the tensors that are unusual, or twice as coarse as the median. If that leaves over a quarter of
//     the KL, it tries each role too.
//  4. It halves any group with 12% of the KL or more, down to single tensors, for up to 50 trials.
//  5. It scores the four largest groups, and the advice, on all the windows.
//  6. If single tensors are too close to rank for first place, it doubles their windows, at most twice.
//
// Each trial is one model load and a few windows. It loads a copy of the candidate that has a shard for each
// tensor. Putting a tensor back then writes that tensor alone, and the engine runs the candidate's real kernels. A
// trial's weights are at most 1.3 times the candidate's, or 4 MiB more for a tiny model, and larger groups are cut
// to fit. Where several tensors are each enough to spoil the model, they are listed as one culprit.
//
// No real GPU has run the search. The trial on the CPU was checked with a software Vulkan driver as the GPU.
//
// # The advice
//
// Each argument must remove at least 4% of the KL for every 1% that it adds to the file. Where a role has mixed
// types, the patterns name all of its layers, because naming only some makes llama-quantize shift the types of the
// others. A damaged tensor needs no argument, since quantising again repairs it.
package explain
