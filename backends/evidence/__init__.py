"""The evidence for a model, and Bayes factors, whichever library holds the model."""
