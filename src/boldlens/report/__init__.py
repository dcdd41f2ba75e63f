"""report.html: one offline file, rendered from a study's tables and figures."""
