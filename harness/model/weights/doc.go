// Package weights compares two models tensor by tensor, whatever their format. It measures each tensor's error,
// works out what the tensor's type should cost, and names the kind of damage where the two disagree.
//
// The expected error is what the two types leave in normally distributed weights: 0.54% for Q8_0, 1.8% for Q6_K,
// 4.4% for Q5_0, 7.1% for Q4_K and 30% for Q2_K. It comes from quantising with the engine's own ggml, because a
// table would miss a fork's types. Weights with outliers cost more. So before a tensor is called unusual, 16 of its
// own rows are quantised, and their cost is used instead.
//
// A tensor is unusual at 1.4 times the expected error, or 2 times with an importance matrix. A single row needs
// twice that. Two tensors of one plain type are expected to be equal.
package weights
