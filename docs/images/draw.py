"""Draws the manual's pictures from the folders of the sweeps in examples/sweeps."""

import sys
from pathlib import Path

from matplotlib import pyplot

import halp

if len(sys.argv) != 3:
    sys.exit("Usage: python docs/images/draw.py HEADLINE_FOLDER MNIST_BITS_FOLDER")
headline, bits = map(halp.load_sweep, sys.argv[1:])
here = Path(__file__).parent

figure, ax = pyplot.subplots(figsize=(8, 3.8), layout="constrained")
halp.plot.convergence(headline, ax=ax).set_title(headline.name)
figure.savefig(here / "headline.png", dpi=100)
halp.plot.heat_maps(bits, "full_grad_norm").savefig(here / "mnist-bits.png", dpi=100)
