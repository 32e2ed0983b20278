"""Time cross-validation of many targets: ridge beside himalaya, the lasso beside scikit-learn.

jaxreg is timed warm. The peers do less: himalaya refits all rows at the best alpha only, and
neither gives a certificate for each fit.
"""
