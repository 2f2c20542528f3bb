"""Sum up the output of `mutmut results --all=true` for each subject. Exit status: 1 if one misses the target."""

import sys
from collections import Counter, defaultdict

TARGET = 0.9
SUBJECTS = {"health": "the verdict", "workloads": "the charges"}  # by folder; the other files are the store's logic
CAUGHT = ("killed", "timeout")  # a mutant that no test reaches counts as one that has survived


def main() -> int:
    outcomes: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for line in sys.stdin:
        mutant, _, outcome = line.strip().partition(": ")
        outcomes[SUBJECTS.get(mutant.split(".")[1], "the store")][outcome] += 1
    shares = []
    for subject, counts in sorted(outcomes.items()):
        shares.append(sum(counts[outcome] for outcome in CAUGHT) / counts.total())
        details = ", ".join(f"{count} {outcome}" for outcome, count in counts.most_common())
        print(f"{subject}: {shares[-1]:.1%} of {counts.total()} mutants are caught ({details})")
    print("`.venv/bin/mutmut browse` shows the survivors")
    return int(min(shares, default=0) < TARGET)


if __name__ == "__main__":
    sys.exit(main())
