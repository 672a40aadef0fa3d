"""Runs every job beside its baselines."""

import attention
import cp_als
import finite_elements
import graphs
import neighbours
import pruned_layer
import single_cell
from harness import main

PROGRAMS = graphs, single_cell, neighbours, attention, cp_als, finite_elements, pruned_layer
JOBS = [job for program in PROGRAMS for job in program.JOBS]

if __name__ == "__main__":
    main(JOBS)
