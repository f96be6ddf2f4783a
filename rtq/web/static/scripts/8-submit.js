// Showing, under each field of the Submit form, what the server found wrong with it.

addEventListener("rtq:answer", ({ target: form, detail: { problems = {} } }) => {
  for (const line of form.querySelectorAll("[data-problem]")) {
    const name = line.dataset.problem;
    line.textContent = Object.hasOwn(problems, name) ? problems[name] : "";
    form.elements.namedItem(name).ariaInvalid = line.textContent !== "";
    if (line.textContent) line.closest("details")?.setAttribute("open", "");
  }
  form.querySelector("[aria-invalid=true]")?.focus();
});
