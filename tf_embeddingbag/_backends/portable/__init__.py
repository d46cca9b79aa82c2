"""The kernels' twins in stock ops, with no shape that depends on the values of ids or routes."""
