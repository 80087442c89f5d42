import js from "@eslint/js";
import globals from "globals";

export default [
  js.configs.recommended,
  {
    files: ["**/*.js"],
    languageOptions: { ecmaVersion: 2021, sourceType: "script", globals: { ...globals.browser, React: "readonly" } },
    rules: {
      eqeqeq: "error",
      "no-implicit-globals": "error",
      "no-restricted-syntax": [
        "error",
        { selector: "Identifier[name=/^(innerHTML|dangerouslySetInnerHTML)$/]", message: "Users' text must stay text." },
      ],
      "prefer-const": "error",
    },
  },
];
