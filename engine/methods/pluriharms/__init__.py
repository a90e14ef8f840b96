"""PluriHarms: where raters disagree, why, and how well a few of one person's ratings predict the rest."""
