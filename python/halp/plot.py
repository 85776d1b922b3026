"""Plots of traces and sweeps. Each draws on `ax`, or on a new figure, and returns the axes.

Series differ in marker and line as well as in colour. The colours are Okabe and Ito's, or viridis,
which a colour-blind reader can tell apart.
"""

from ._plot_bits import against_bits
from ._plot_convergence import convergence
from ._plot_convergence import has_measure as has_measure
from ._plot_errors import error_budget, error_by_layer
from ._plot_errors import layer_of as layer_of
from ._plot_heat_map import heat_map, heat_maps
from ._plot_ranges import exponent_history, exponents

__all__ = [
    "against_bits",
    "convergence",
    "error_budget",
    "error_by_layer",
    "exponent_history",
    "exponents",
    "heat_map",
    "heat_maps",
]
