"""Simulation: the reference model, benches and peers. All of it is internal."""
