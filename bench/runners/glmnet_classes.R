# Time multinomial glmnet once. Arguments: the folder of arrays, thresh, and "path" or "cv".
suppressMessages(library(glmnet))
given <- commandArgs(trailingOnly = TRUE)
read_array <- function(name) {
  file <- file.path(given[1], name)
  readBin(file, "double", file.size(file) / 8)
}
y <- read_array("y")
x <- matrix(read_array("X"), nrow = length(y), byrow = TRUE)
alphas <- read_array("alphas")

glmnet.control(fdev = 0, devmax = 1)
limits <- list(thresh = as.double(given[2]), maxit = 1e8)
if (packageVersion("glmnet") >= "5.0") limits <- list(control = limits)
model <- c(alist(x = x, y = y, lambda = alphas, family = "multinomial"), limits)

invisible(predict(glmnet(diag(3), 1:3), diag(3))) # R loads and compiles on first use.
took <- system.time(fit <- if (given[3] == "cv") {
  do.call("cv.glmnet", c(model, list(foldid = read_array("folds") + 1)))$glmnet.fit
} else {
  do.call("glmnet", model)
})
# As (classes, alphas, 1 + columns), with the intercept first.
writeBin(unlist(lapply(coef(fit), as.vector), use.names = FALSE), file.path(given[1], "answer"))
cat(took[["elapsed"]], took[["user.self"]] + took[["sys.self"]])
