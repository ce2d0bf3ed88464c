// Strings become text nodes, never markup.
function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

const byId = (id) => document.getElementById(id);

