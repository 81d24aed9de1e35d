# Writes r_results.json: fixed inputs and the results of R. Run it in this directory with Rscript.
library(jsonlite)

a <- c(12.1, 15.3, 9.8, 14.4, 11.05)
b <- c(18.2, 14.9, 25.6, 21.3, 16.7, 30.1)
c <- c(13.3, 19.9, 17.45, 12.6)
tied_a <- c(0, 0, 0, 1, 2)
tied_b <- c(0, 2, 3, 3, 7, 1)
values <- c(a, b, c)
group <- factor(rep(0:2, c(5, 6, 4)))
age <- c(10, 12, 9, 13, 11, 12, 10, 15, 14, 9, 16, 11, 14, 12, 10)
male <- c(0, 1, 0, 1, 1, 0, 0, 1, 0, 1, 1, 0, 1, 1, 0)
cell <- c(0, 0, 0, 1, 1, 1, 1, 2, 2, 2, 3, 3, 3, 3, 3)

set.seed(1)
counts <- c(3, 25, 8, 1, 14, 40, 6, 2, 11)
animal <- rep(0:8, counts)
animal_group <- rep(0:1, c(4, 5))
size <- round(rnorm(9, 0.8 * animal_group, 0.6)[animal + 1] + rnorm(length(animal)), 3)
lesions <- data.frame(size, animal, g = factor(animal_group[animal + 1]))
ratings <- matrix(c(20, 4, 1, 5, 15, 3, 0, 6, 12), 3)

format_t_test <- function(t) list(statistic = t$statistic, df = t$parameter, p = t$p.value, low = t$conf.int[1], high = t$conf.int[2])
format_f_test <- function(f) list(statistic = f$statistic, df_effect = f$parameter[1], df = f$parameter[2], p = f$p.value)
run_term_tests <- function(fit, names) {
  table <- car::Anova(fit, type = 2)
  lapply(names, function(name) list(statistic = table[name, "F value"], df_effect = table[name, "Df"], p = table[name, "Pr(>F)"]))
}
run_satterthwaite_test <- function(estimate, variances, dfs) {
  df <- sum(variances)^2 / sum(variances^2 / dfs)
  t <- estimate / sqrt(sum(variances))
  list(estimate = estimate, statistic = t, df = df, p = 2 * pt(-abs(t), df), low = estimate - qt(0.975, df) * estimate / t)
}
by_group <- sapply(split(lesions, lesions$g), function(group_lesions) summary(nlme::lme(size ~ 1, group_lesions, ~ 1 | animal))$tTable[1, 1:2])
# A coefficient of lm, with a variance for each group from its residuals and leverages.
run_unequal_variance_test <- function(fit, name) {
  dfs <- tapply(1 - hatvalues(fit), group, sum)
  weights <- (summary(fit)$cov.unscaled %*% t(model.matrix(fit)))[name, ]
  run_satterthwaite_test(coef(fit)[[name]], tapply(weights^2, group, sum) * tapply(resid(fit)^2, group, sum) / dfs, dfs)
}
# The statistic of Brunner, Dette and Munk (1997).
run_box_type_test <- function(M, cells) {
  n <- tapply(values, cells, length)
  m <- tapply(values, cells, mean)
  S <- diag(tapply(values, cells, var) / n)
  f <- sum(diag(M %*% S))
  row <- list(statistic = c(m %*% M %*% m) / f, df_effect = f^2 / sum(diag(M %*% S %*% M %*% S)), df = f^2 / sum(diag(M * S)^2 / (n - 1)))
  c(row, p = pf(row$statistic, row$df_effect, row$df, lower.tail = FALSE))
}
J <- matrix(0.5, 2, 2)
P <- diag(2) - J
split_rows <- function(...) unname(apply(cbind(...), 1, as.list))

d <- effectsize::cohens_d(b, a)
tied <- data.frame(y = c(tied_a, tied_b), g = factor(rep(0:1, c(5, 6))))
tukey <- TukeyHSD(aov(values ~ group))$group
dunn <- rstatix::dunn_test(data.frame(values, group), values ~ group)
kruskal <- kruskal.test(values, group)
adjusted <- lm(values ~ group + age + male)
two <- data.frame(values, first = factor(cell %/% 2), second = factor(cell %% 2))
run_spearman_test <- function(...) with(cor.test(..., method = "spearman"), list(estimate = estimate, p = p.value))
kappas <- lapply(list(NULL, 1 - abs(outer(1:3, 1:3, "-")) / 2), function(w) {
  limits <- psych::cohen.kappa(ratings, w = w)$confid[if (is.null(w)) 1 else 2, ]
  list(low = limits[[1]], estimate = limits[[2]], high = limits[[3]])
})

results <- list(
  version = R.version.string,
  inputs = list(
    values = values, group = as.integer(group) - 1, tied = tied$y, age = age, male = male, cell = cell,
    size = size, animal = animal, animal_group = animal_group, ratings = ratings
  ),
  welch = c(format_t_test(t.test(b, a)), cohens_d = d$Cohens_d, d_low = d$CI_low, d_high = d$CI_high),
  student = format_t_test(t.test(b, a, var.equal = TRUE)),
  `mann-whitney` = with(wilcox.test(b, a, exact = TRUE), list(statistic = statistic, p = p.value)),
  ks = with(ks.test(a, b), list(statistic = statistic, p = p.value)),
  tied = list(
    p = min(1, 2 * coin::pvalue(coin::wilcox_test(y ~ g, tied, distribution = "exact", alternative = "less"))[[1]]),
    r = -coin::statistic(coin::wilcox_test(y ~ g, tied))[[1]] / sqrt(11)
  ),
  welch_anova = format_f_test(oneway.test(values ~ group)),
  anova = c(
    list(format_f_test(oneway.test(values ~ group, var.equal = TRUE))),
    split_rows(estimate = tukey[, 1], low = tukey[, 2], high = tukey[, 3], p = tukey[, 4])
  ),
  kruskal = c(list(list(statistic = kruskal$statistic, p = kruskal$p.value)), split_rows(statistic = dunn$statistic, p = dunn$p)),
  covariates = c(
    run_term_tests(adjusted, "group"),
    split_rows(estimate = coef(adjusted)[2:3], low = confint(adjusted)[2:3, 1], p = coef(summary(adjusted))[2:3, 4])
  ),
  two_way = run_term_tests(lm(values ~ first * second, two), c("first", "second", "first:second")),
  unequal_covariates = list(run_unequal_variance_test(adjusted, "group1"), run_unequal_variance_test(adjusted, "group2")),
  unequal_two_way = lapply(list(P %x% J, J %x% P, P %x% P), run_box_type_test, cell),
  mixed = run_satterthwaite_test(diff(by_group[1, ])[[1]], by_group[2, ]^2, c(3, 4)),
  tied_ks = list(p = ks.test(tied_a, tied_b, exact = TRUE)$p.value),
  spearman_exact = run_spearman_test(values[1:8], rev(values)[1:8]),
  spearman = run_spearman_test(values, age, exact = FALSE),
  kappa = kappas[[1]],
  linear_kappa = kappas[[2]]
)
writeLines(toJSON(results, digits = 10, auto_unbox = TRUE, pretty = TRUE), "r_results.json")
