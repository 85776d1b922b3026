# Prints the demo's table and conclusion. Each run is a line "column METHOD FORMAT", a line
# "norm EPOCH NORM" for each epoch, and "diverged" if it did. The method "HALP" is this project's.

$1 == "column" { method[++runs] = $2; format[runs] = $3 }
$1 == "norm" { norm[runs, $2] = last[runs] = $3 + 0; if ($2 + 0 > epochs) epochs = $2 + 0 }
$1 == "diverged" { diverged[runs] = 1 }

function name(run) { return method[run] " in " format[run] }

function print_table(    run, epoch, stride) {
  printf "\nNorm of the full gradient, on %s. At the optimum it is 0.\n\n     ", title
  for (run = 1; run <= runs; run++) printf "%14s", method[run]
  printf "\nepoch"
  for (run = 1; run <= runs; run++) printf "%14s", format[run]
  print ""
  stride = int((epochs + 9) / 10)
  for (epoch = 1; epoch <= epochs; epoch++) {
    if (epoch != 1 && epoch != epochs && epoch % stride != 0) continue
    printf "%5d", epoch
    for (run = 1; run <= runs; run++) {
      printf "%14s", ((run, epoch) in norm) ? sprintf("%.1e", norm[run, epoch]) : "-"
    }
    print ""
  }
  print ""
}

function print_conclusion(    run, best, verdict) {
  for (run = 1; run <= runs; run++) {
    if (method[run] == "HALP" || run in diverged) continue
    if (!best || last[run] < last[best]) best = run
  }
  if (best) printf "The best baseline, %s, ends at %.1e.\n", name(best), last[best]
  for (run = 1; run <= runs; run++) {
    if (run in diverged) {
      print name(run) " diverged."
    } else if (method[run] == "HALP") {
      verdict = ""
      if (best && last[run] > 0 && last[best] >= 100 * last[run]) {
        verdict = sprintf(", %d orders of magnitude lower", log(last[best] / last[run]) / log(10))
      }
      if (last[run] < 1e-14) verdict = verdict ": double-precision accuracy"
      printf "%s ends at %.1e%s.\n", name(run), last[run], verdict
    }
  }
}

END { print_table(); print_conclusion() }
