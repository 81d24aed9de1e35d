# Writes glmnet_results.json: seeded inputs and the fits of glmnet. Run it in this directory with Rscript.
library(glmnet)
library(jsonlite)

set.seed(1)
fit_problem <- function(sizes, features, weights) {
  y <- rep(seq_along(sizes) - 1, sizes)
  latent <- matrix(rnorm(length(y) * 8), ncol = 8) + outer(y, 1:8, function(a, b) 1.2 * (a == b - 1))
  noise <- matrix(rnorm(length(y) * features, sd = 0.5), ncol = features)
  x <- signif(sweep(latent %*% matrix(rnorm(8 * features), 8) + noise, 2, 10^runif(features, -2, 2), "*"), 4)
  weights <- rep_len(weights, length(y))
  folds <- rep_len(0:4, length(y))
  recorded <- seq(1, 100, by = 11)
  fits <- lapply(c(lasso = "ungrouped", group = "grouped"), function(kind) {
    settings <- list(x, y, weights = weights, family = "multinomial", type.multinomial = kind,
                     control = list(thresh = 1e-15, maxit = 1e8, fdev = 0))
    fit <- do.call(glmnet, c(settings, lambda.min.ratio = 0.01))
    cv <- do.call(cv.glmnet, c(settings, list(lambda = fit$lambda, foldid = folds + 1)))
    probabilities <- aperm(predict(fit, x, type = "response"), c(3, 1, 2))[recorded, , ]
    list(penalties = signif(fit$lambda[recorded], 8), probabilities = round(probabilities, 5),
         min = signif(cv$lambda.min, 8), `1se` = signif(cv$lambda.1se, 8))
  })
  c(list(values = x, labels = y, weights = weights, folds = folds, shown = recorded - 1), fits)
}
problems <- list(paper = fit_problem(c(12, 16, 16), 93, 1), weighted = fit_problem(c(25, 35), 12, c(1, 0.5, 2)))
write_json(problems, "glmnet_results.json", digits = NA, auto_unbox = TRUE)
