"""A contract for import-linter, whose own kinds cannot name the standard library."""

import sys

from importlinter import Contract, ContractCheck, fields, output


class StandsAlone(Contract):
    """The package is loaded by path under another name, so even its own modules are imported relatively."""

    package = fields.StringField()
    besides = fields.SetField(subfield=fields.StringField())

    def check(self, graph, verbose):
        own = {self.package, *graph.find_descendants(self.package)}
        strays = [
            f"{module}, line {detail['line_number']}: {detail['line_contents']}"
            for module in sorted(own)
            for imported in graph.find_modules_directly_imported_by(module)
            if imported not in {*sys.stdlib_module_names, *self.besides}
            for detail in graph.get_import_details(importer=module, imported=imported)
            if not (imported in own and detail["line_contents"].startswith("from ."))
        ]
        return ContractCheck(kept=not strays, metadata={"strays": strays})

    def render_broken_contract(self, check):
        for stray in check.metadata["strays"]:
            output.print_error(stray)
