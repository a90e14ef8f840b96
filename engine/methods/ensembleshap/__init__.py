"""EnsembleSHAP: word scores and a certificate from the votes of a random-subspace ensemble."""
