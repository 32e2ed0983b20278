# Serve timed runs of glmnet, by the protocol described in __main__.py.
suppressMessages(library(glmnet))
folder <- commandArgs(trailingOnly = TRUE)[1]
cores <- as.integer(commandArgs(trailingOnly = TRUE)[2])

read_array <- function(name) {
  file <- file.path(folder, name)
  if (file.exists(file)) readBin(file, "double", file.size(file) / 8)
}
write_array <- function(values, name) writeBin(as.double(values), file.path(folder, name))

# Base R reads no JSON, and two flat settings do not merit another package.
settings <- readLines(file.path(folder, "job.json"), warn = FALSE)
has_setting <- function(text) grepl(text, settings, fixed = TRUE)
standardize <- has_setting('"standardize": true')
families <- c(squared = "gaussian", logistic = "binomial", poisson = "poisson")
family <- families[[which(sapply(sprintf('"loss": "%s"', names(families)), has_setting))]]

y <- read_array("y")
x <- matrix(read_array("X"), nrow = length(y), byrow = TRUE)
alphas <- read_array("alphas")
offset <- read_array("offset")
held_out_by <- read_array("folds") + 1  # The path that leaves each row out.

# Neither the deviance nor the count of passes may end a path early.
glmnet.control(fdev = 0, devmax = 1)
stopping <- function(thresh) {
  limits <- list(thresh = thresh, maxit = 1e8)
  if (packageVersion("glmnet") >= "5.0") list(control = limits) else limits
}

# Arguments go by name, or do.call would copy the data into the call that glmnet stores.
call_glmnet <- function(fit, x, y, offset, variant, thresh, ...) {
  data <- alist(x = x, y = y, offset = offset, lambda = alphas)
  algorithm <- switch(variant,
    covariance = , naive = list(type.gaussian = variant),
    Newton = , modified.Newton = list(type.logistic = variant)
  )
  model <- list(family = family, standardize = standardize, ...)
  do.call(fit, c(data, model, algorithm, stopping(thresh)))
}

deviance_by_alpha <- function(eta, y) {
  2 * colMeans(switch(family,
    gaussian = (eta - y)^2 / 2,
    binomial = pmax(eta, 0) + log1p(exp(-abs(eta))) - y * eta,
    poisson = exp(eta) - y * eta - y + ifelse(y > 0, y * log(y), 0)
  ))
}

fit_path <- function(path, variant, thresh) {
  rows <- held_out_by != path
  fit <- call_glmnet("glmnet", x[rows, , drop = FALSE], y[rows], offset[rows], variant, thresh)
  errors <- if (path > 0) {
    eta <- predict(fit, x[!rows, , drop = FALSE], newoffset = offset[!rows])
    deviance_by_alpha(eta, y[!rows])
  }
  list(beta = fit$beta, a0 = fit$a0, errors = errors)
}

run <- function(variant, thresh, path) {
  if (path != "all") return(list(fit_path(as.integer(path), variant, thresh)))
  if (variant == "cv") {
    cv <- call_glmnet("cv.glmnet", x, y, offset, variant, thresh, foldid = held_out_by)
    return(list(cv$glmnet.fit))
  }
  parallel::mclapply(0:max(held_out_by), fit_path, variant, thresh, mc.cores = cores)
}

# A path that ended early is padded with NaN, which fails the accuracy rule.
write_padded <- function(fits, name, pick, per_alpha) {
  size <- per_alpha * length(alphas)
  pad <- function(values) c(values, rep(NaN, size - length(values)))
  parts <- Filter(length, lapply(fits, function(fit) as.vector(pick(fit))))
  write_array(unlist(lapply(parts, pad)), name)
}

# R loads and compiles on first use, which is not the solver's time.
invisible(predict(glmnet(diag(3), 1:3), diag(3)))
requests <- file("stdin", "r")
cat("{}\n")
while (length(line <- readLines(requests, 1))) {
  request <- strsplit(line, " ")[[1]]
  took <- system.time(fits <- run(request[1], as.double(request[2]), request[3]))
  write_padded(fits, "coef", function(fit) as.matrix(fit$beta), ncol(x))
  write_padded(fits, "intercept", function(fit) fit$a0, 1)
  write_padded(fits, "fold_errors", function(fit) fit$errors, 1)
  cpu <- took[["user.self"]] + took[["sys.self"]]
  cat(sprintf('{"seconds": %f, "cpu_seconds": %f}\n', took[["elapsed"]], cpu))
}
