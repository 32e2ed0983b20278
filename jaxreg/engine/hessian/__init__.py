"""Where each round's Hessian comes from."""
