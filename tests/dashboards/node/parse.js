// node parse.js traceql|logql QUERY: exits with an error unless the query parses.
const [language, query] = process.argv.slice(2);
const { parser } = await import(`@grafana/lezer-${language}`);
parser.configure({ strict: true }).parse(query);
