# Serve timed runs of glmnet, by the protocol described in __main__.py.
suppressMessages(library(glmnet))
folder <- x <- y <- alphas <- offset <- held_out_by <- family <- standardize <- l1_ratio <- NULL
cores <- as.integer(commandArgs(trailingOnly = TRUE)[1])

# A .npy file is 8 fixed bytes, the length of its header, that header, and the numbers.
read_array <- function(name) {
  file <- file(path <- file.path(folder, paste0(name, ".npy")), "rb")
  on.exit(close(file))
  readBin(file, "raw", 8)
  readBin(file, "raw", readBin(file, "integer", size = 2))
  values <- readBin(file, "double", file.size(path) / 8)
  if (length(values)) values
}
write_array <- function(values, name, shape) {
  shape <- paste0(sprintf("%d,", shape), collapse = "")
  header <- sprintf("{'descr': '<f8', 'fortran_order': False, 'shape': (%s)}\n", shape)
  file <- file(file.path(folder, sprintf("answer-%s.npy", name)), "wb")
  on.exit(close(file))
  writeBin(c(as.raw(147), charToRaw("NUMPY"), as.raw(c(1, 0, nchar(header), 0))), file)
  writeBin(charToRaw(header), file)
  writeBin(as.double(values), file)
}

read_problem <- function() {
  # Base R reads no JSON, and three flat settings do not merit another package.
  settings <- readLines(file.path(folder, "problem.json"), warn = FALSE)
  setting <- function(pattern) regmatches(settings, regexec(pattern, settings))[[1]][2]
  standardize <<- setting('"standardize": (\\w+)') == "true"
  loss <- setting('"loss": "(\\w+)"')
  family <<- switch(loss, squared = "gaussian", logistic = "binomial", loss)
  l1_ratio <<- as.double(setting('"l1_ratio": ([^,]+)'))
  rows <- as.integer(setting('"shape": .(\\d+)'))
  y <<- drop(matrix(read_array("y"), nrow = rows, byrow = TRUE))
  if (is.matrix(y)) family <<- "mgaussian"
  x <<- if (file.exists(file.path(folder, "X.npy"))) {
    matrix(read_array("X"), nrow = rows, byrow = TRUE)
  } else {
    sparseMatrix(
      j = read_array("indices"), p = read_array("indptr"), x = read_array("data"),
      dims = c(rows, as.integer(setting('"shape": .\\d+, (\\d+)'))), index1 = FALSE
    )
  }
  alphas <<- read_array("alphas")
  offset <<- read_array("offset")
  held_out_by <<- read_array("folds") + 1  # The path that leaves each row out.
}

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
  model <- list(family = family, standardize = standardize, alpha = l1_ratio, ...)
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
  if (!length(held_out_by)) return(list(call_glmnet("glmnet", x, y, offset, variant, thresh)))
  # One path's errors would be graded as those of every fold.
  if (path != "all") return(list(fit_path(as.integer(path), variant, thresh)[c("beta", "a0")]))
  if (variant == "cv") {
    cv <- call_glmnet("cv.glmnet", x, y, offset, variant, thresh, foldid = held_out_by)
    return(list(cv$glmnet.fit))
  }
  parallel::mclapply(0:max(held_out_by), fit_path, variant, thresh, mc.cores = cores)
}

# A path that ended early is padded with NaN, which fails the accuracy rule.
write_padded <- function(fits, name, pick, per_alpha = NULL) {
  shape <- c(length(alphas), per_alpha)
  pad <- function(values) c(values, rep(NaN, prod(shape) - length(values)))
  parts <- Filter(length, lapply(fits, function(fit) as.vector(pick(fit))))
  write_array(unlist(lapply(parts, pad)), name, c(length(parts), shape))
}

write_answer <- function(fits) {
  classes <- if (is.list(fits[[1]]$beta)) length(fits[[1]]$beta)
  stacked <- function(fit) as.matrix(if (is.null(classes)) fit$beta else do.call(rbind, fit$beta))
  write_padded(fits, "coef", stacked, c(classes, ncol(x)))
  write_padded(fits, "intercept", function(fit) fit$a0, classes)
  write_padded(fits, "fold_errors", function(fit) fit$errors)
}

# R loads and compiles on first use, which is not the solver's time.
invisible(predict(glmnet(diag(3), 1:3), diag(3)))
requests <- file("stdin", "r")
while (length(line <- readLines(requests, 1))) {
  request <- strsplit(line, "\t")[[1]]
  took <- system.time(switch(request[1],
    open = {
      folder <- request[2]
      variant <- request[3]
      read_problem()
    },
    run = fits <- run(variant, as.double(request[2]), request[3]),
    answer = write_answer(fits)
  ))
  cat(took[["elapsed"]], "\n")
}
