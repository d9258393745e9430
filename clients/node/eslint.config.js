import js from "@eslint/js";
import { defineConfig } from "eslint/config";
import ts from "typescript-eslint";

export default defineConfig({ ignores: ["**/dist", "**/gen"] }, js.configs.recommended, {
  files: ["**/*.ts", "**/*.mts"],
  extends: [ts.configs.recommendedTypeChecked],
  languageOptions: { parserOptions: { projectService: true } },
});
