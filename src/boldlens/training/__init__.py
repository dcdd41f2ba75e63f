"""Model fitting: `Engine` trains neural networks, and `Solver` fits closed-form models."""
