# Whole histories against the estimates that assume no model: states, and counts of events.

stacked_states <- function(x, given, ...) {
  found <- ask_python("states", fit = held(with_rows(x)), given = given)
  stacked <- function(chances) rbind(0, apply(chances[rev(seq_along(x$states)), , drop = FALSE], 2, cumsum))
  model <- stacked(found$model)
  canvas(list(x = range(found$grid), y = 0:1, type = "n", xlab = "Time", ylab = "Chance of each state, stacked"), ...)
  colours <- grDevices::hcl.colors(length(x$states), "Pastel 1")
  for (k in seq_along(x$states)) {
    polygon(c(found$grid, rev(found$grid)), c(model[k, ], rev(model[k + 1, ])), col = rev(colours)[k], border = NA)
  }
  matlines(found$times, t(stacked(found$observed)), type = "s", col = 1, lty = 1)
  legend("topleft", x$states, fill = colours, bg = "white", inset = 0.05)
  invisible(x)
}

svcr_mean_count <- function(object, by = NULL, cause = NULL, given = NULL, level = 0.95, ...) {
  groups <- plotted_groups(object, by, deparse1(substitute(by)))
  options <- list(cause = cause, given = given, alpha = 1 - level)
  curves <- ask_python("mean_count", fit = held(object), used = used_rows(object), codes = groups$codes,
                       options = options)
  names(curves) <- groups$labels[as.integer(names(curves))]
  extent <- function(parts) range(unlist(lapply(curves, `[`, parts)), finite = TRUE)
  canvas(list(x = extent("grid"), y = extent(c("model", "observed")), type = "n", xlab = "Time", ylab = "Mean count"),
         ...)
  for (k in each <- seq_along(curves)) {
    matlines(curves[[k]]$grid, t(curves[[k]]$model), col = k, lty = c(k, 3, 3), lwd = c(2, 1, 1))
    lines(curves[[k]]$times, curves[[k]]$observed, type = "s", col = k)
  }
  if (!is.null(by)) legend("topleft", names(curves), col = each, lty = each, lwd = 2, title = groups$name, bty = "n")
  invisible(curves)
}
