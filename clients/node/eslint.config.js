import js from "@eslint/js";
import { defineConfig } from "eslint/config";
import ts from "typescript-eslint";

export default defineConfig({
  files: ["**/*.ts", "**/*.mts", "**/*.mjs"],
  extends: [js.configs.recommended, ts.configs.recommendedTypeChecked],
  languageOptions: { parserOptions: { project: "tsconfig.check.json", tsconfigRootDir: import.meta.dirname } },
  // tsc does this, and knows Node's globals.
  rules: { "no-undef": "off" },
});
