"""The entry that `nixie plugin build` gives componentize-py. All of it runs at build time."""

import nixie_checks
import nixie_modules

with nixie_checks.watching_import():
    import app

nixie_checks.check_project(app)
nixie_modules.embed(app)
globals().update({name: it for name, it in vars(app).items() if name[0] != "_"})
