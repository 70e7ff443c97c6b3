# What Python asks of R when it embeds R through rpy2.

replying <- function(value) {
  encode(tryCatch(list(value = value), error = function(e) list(error = conditionMessage(e))))
}

answer <- function(bytes) {
  asked <- decode(bytes)
  replying(pack(
    if (asked$request == "datasets") datasets(asked$package)[1:2] else dataset(asked$name, asked$package)
  ))
}

answer_with <- function(x) replying(pack(x))

received <- function(bytes, is_fit) if (is_fit) from_python(decode(bytes)) else unpack(decode(bytes))

datasets <- function(package) {
  if (!package %in% .packages(all.available = TRUE)) {
    refuse("The R package '", package, "' is not installed. Install it in R.")
  }
  found <- utils::data(package = package)$results
  item <- unname(found[, "Item"])
  # An item reads "name (file)" where a file holds several.
  data.frame(
    name = sub(" .*", "", item), title = unname(found[, "Title"]),
    file = sub(".*[(](.*)[)]", "\\1", item)
  )
}

dataset <- function(name, package) {
  known <- datasets(package)
  if (!name %in% known$name) {
    near <- known$name[utils::head(order(utils::adist(name, known$name)), 3)]
    refuse(
      "The R package '", package, "' has no data set '", name, "'. The nearest are: ",
      toString(near), "."
    )
  }
  lazy <- getNamespaceInfo(loadNamespace(package), "lazydata")
  if (exists(name, lazy, inherits = FALSE)) return(lazy[[name]])
  place <- new.env()
  utils::data(list = known$file[match(name, known$name)], package = package, envir = place)
  place[[name]]
}

# Do for the sourced code what library() would do for the installed package.
attach_embedded <- function(folder) {
  code <- environment(attach_embedded)
  declared <- parseNamespaceFile(basename(folder), dirname(folder))
  apply(declared$S3methods, 1, function(row) {
    home <- if (is.na(row[4])) "survival" else row[[4]]
    method <- code[[paste(row[1], row[2], sep = ".")]]
    register <- function(...) registerS3method(row[[1]], row[[2]], method, asNamespace(home))
    if (home == "survival" || isNamespaceLoaded(home)) register() else setHook(packageEvent(home, "onLoad"), register)
  })
  .onLoad()
  if (!"package:survival" %in% search()) attachNamespace("survival")
  if (!"r_bridge" %in% search()) get("attach")(mget(declared$exports, code), name = "r_bridge")
  invisible()
}
