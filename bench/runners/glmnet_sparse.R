# Time the lasso on a sparse matrix once.
# Arguments: the folder of arrays, thresh, "path" or "cv", the family, and whether to standardize.
suppressMessages(library(glmnet))
given <- commandArgs(trailingOnly = TRUE)
read_array <- function(name) {
  file <- file.path(given[1], name)
  readBin(file, "double", file.size(file) / 8)
}
y <- read_array("y")
starts <- read_array("indptr")
x <- sparseMatrix(
  i = read_array("indices"), p = starts, x = read_array("data"),
  dims = c(length(y), length(starts) - 1), index1 = FALSE
)

glmnet.control(fdev = 0, devmax = 1)
limits <- list(thresh = as.double(given[2]), maxit = 1e8)
if (packageVersion("glmnet") >= "5.0") limits <- list(control = limits)
options <- list(lambda = read_array("alphas"), family = given[4], standardize = given[5] == "True")
model <- c(alist(x = x, y = y), options, limits)

invisible(predict(glmnet(diag(3), 1:3), diag(3))) # R loads and compiles on first use.
took <- system.time(fit <- if (given[3] == "cv") {
  do.call("cv.glmnet", c(model, list(foldid = read_array("folds") + 1)))$glmnet.fit
} else {
  do.call("glmnet", model)
})
# As (alphas, 1 + columns), with the intercept first.
writeBin(as.vector(coef(fit)), file.path(given[1], "answer"))
cat(took[["elapsed"]])
