#include "text/grammar/schema.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <deque>
#include <limits>
#include <map>
#include <nlohmann/json.hpp>
#include <set>

#include "base/ascii.h"
#include "text/grammar/formats.h"

namespace terrace::grammar {
namespace {

using Json = nlohmann::ordered_json;
/// Schemas that all apply to one value.
using Parts = std::vector<const Json*>;

/// The keywords that can be enforced, and the types to which each adds a rule.
// clang-format off
const std::map<std::string_view, Types> kKeywords = {
    {"type", 0}, {"enum", 0}, {"const", 0}, {"nullable", 0},
    {"$ref", 0}, {"allOf", 0}, {"anyOf", 0}, {"oneOf", 0},
    {"minimum", kNumber}, {"maximum", kNumber}, {"exclusiveMinimum", kNumber}, {"exclusiveMaximum", kNumber},
    {"multipleOf", kNumber},
    {"minLength", kString}, {"maxLength", kString}, {"pattern", kString}, {"format", kString},
    {"items", kArray}, {"prefixItems", kArray}, {"additionalItems", kArray}, {"minItems", kArray}, {"maxItems", kArray},
    {"properties", kObject}, {"required", kObject}, {"additionalProperties", kObject}, {"propertyNames", kObject},
    {"discriminator", kObject},
    {"$schema", 0}, {"$id", 0}, {"$comment", 0}, {"$defs", 0}, {"definitions", 0}, {"title", 0}, {"description", 0},
    {"default", 0}, {"example", 0}, {"examples", 0}, {"deprecated", 0}, {"readOnly", 0}, {"writeOnly", 0},
    {"contentEncoding", 0}, {"contentMediaType", 0}, {"contentSchema", 0}};
// clang-format on

const std::map<std::string_view, Types> kTypeNames = {{"null", kNull},     {"boolean", kBoolean}, {"integer", kInteger},
                                                      {"number", kNumber}, {"string", kString},   {"array", kArray},
                                                      {"object", kObject}};

void check_size(const Json& value, int depth, size_t& values) {
  if (depth > kMaxSchemaDepth) fail("the schema is nested more than {} deep", kMaxSchemaDepth);
  if (++values > kMaxSchemaValues) fail("the schema holds more than {} values", kMaxSchemaValues);
  if (!value.is_structured()) return;
  for (const Json& inner : value) check_size(inner, depth + 1, values);
}

const Json* find(const Json& schema, const char* keyword) {
  const auto found = schema.find(keyword);
  return found == schema.end() ? nullptr : &*found;
}

const Json* find(const Json& schema, const char* keyword, bool (Json::*is_right)() const noexcept,
                 std::string_view expected) {
  const Json* value = find(schema, keyword);
  if (value && !(value->*is_right)()) fail("\"{}\" must be {}, got {}", keyword, expected, value->type_name());
  return value;
}

const Json& list(const Json& schema, const char* keyword) {
  static const Json empty = Json::array();
  const Json* value = find(schema, keyword, &Json::is_array, "an array");
  return value ? *value : empty;
}

const std::string& text(const Json& value, std::string_view keyword) {
  if (!value.is_string()) fail("\"{}\" needs a string, got {}", keyword, value.type_name());
  return value.get_ref<const std::string&>();
}

bool is_true(const Json* value) { return value && value->is_boolean() && value->get<bool>(); }

std::optional<size_t> count(const Json& schema, const char* keyword) {
  const Json* value = find(schema, keyword, &Json::is_number, "a number");
  if (!value) return std::nullopt;
  const auto number = value->get<double>();
  if (number < 0 || number != std::floor(number)) fail("\"{}\" must be a count, got {}", keyword, number);
  return static_cast<size_t>(std::min(number, 1e9));
}

void lower_to(std::optional<size_t>& limit, std::optional<size_t> other) {
  if (other) limit = std::min(limit.value_or(*other), *other);
}

std::string decimal(double number) {
  std::array<char, 400> digits;
  return {digits.data(), std::to_chars(digits.begin(), digits.end(), number, std::chars_format::fixed).ptr};
}

std::string decimal(const Json& number) {
  return number.is_number_float() ? decimal(number.get<double>()) : number.dump();
}

Literal literal(const Json& value) {
  const std::string json = value.dump(-1, ' ', false, Json::error_handler_t::replace);
  if (value.is_string()) return {kString, json, value.get<std::string>()};
  if (!value.is_number()) return {kTypeNames.at(value.type_name()), json, ""};
  const std::string digits = decimal(value);
  return digits.find('.') == std::string::npos ? Literal{kInteger, digits, digits} : Literal{kFraction, json, digits};
}

Types read_types(const Json& type) {
  const auto named = [](const Json& name) {
    const auto found = kTypeNames.find(text(name, "type"));
    if (found == kTypeNames.end()) fail("the type \"{:.100}\" is not one of JSON Schema's", text(name, "type"));
    return found->second;
  };
  if (!type.is_array()) return named(type);
  Types types = 0;
  for (const Json& name : type) types |= named(name);
  return types;
}

void read_bounds(const Json& part, bool upper, Shape& shape) {
  const auto add = [&](const Json& value, bool exclusive) {
    if (!exclusive || (shape.types & kFraction) == 0 || value.get<double>() == 0) {
      shape.bounds.push_back({decimal(value), upper, exclusive});
      return;
    }
    // A decimal just inside the bound would round to it, so the next double takes its place.
    const double largest = std::numeric_limits<double>::max();
    shape.bounds.push_back({decimal(std::nextafter(value.get<double>(), upper ? -largest : largest)), upper, false});
  };
  const char* exclusive_name = upper ? "exclusiveMaximum" : "exclusiveMinimum";
  const Json* exclusive = find(part, exclusive_name);
  if (const Json* value = find(part, upper ? "maximum" : "minimum", &Json::is_number, "a number")) {
    add(*value, is_true(exclusive));
  }
  if (exclusive && !exclusive->is_boolean()) add(*find(part, exclusive_name, &Json::is_number, "a number"), true);
}

/// A step of a JSON Pointer, as a URI spells it.
std::string unescape_step(std::string_view spelled) {
  const std::string step = percent_decoded(spelled);
  std::string key;
  for (size_t at = 0; at < step.size(); ++at) {
    if (step[at] == '~' && at + 1 < step.size()) {
      key += step[++at] == '1' ? '/' : '~';
    } else {
      key += step[at];
    }
  }
  return key;
}

}  // namespace

class Schema::Reader {
 public:
  Reader(const Json& document, bool strict, Effort& effort) : document_(document), strict_(strict), effort_(effort) {
    size_t values = 0;
    check_size(document, 0, values);
    identify({});
  }

  SchemaId identify(const Parts& parts) {
    effort_.spend(4 + parts.size() * parts.size());
    Parts distinct;
    for (const Json* part : parts) {
      if (part && std::ranges::count(distinct, part) == 0) distinct.push_back(part);
    }
    const auto [entry, is_new] = ids_.try_emplace(distinct, static_cast<SchemaId>(entries_.size()));
    if (is_new) entries_.push_back({.parts = distinct, .shapes = {}});
    return entry->second;
  }

  const std::vector<Shape>& shapes(SchemaId id) {
    Entry& entry = entries_[id];
    if (entry.shapes) return *entry.shapes;
    std::vector<Parts> options(1);
    for (const Json* part : entry.parts) expand(*part, options, 0);
    std::vector<Shape> shapes;
    for (const Parts& option : options) {
      if (Shape shape = merge(option); shape.types != 0) shapes.push_back(std::move(shape));
    }
    return entry.shapes.emplace(std::move(shapes));
  }

  /// A grammar is a union, so it can stand for "oneOf" only where no value fits two branches.
  void check_exclusive_choices() {
    while (!unchecked_.empty()) {
      const Json& choice = *unchecked_.back();
      unchecked_.pop_back();
      std::vector<const Shape*> earlier;
      for (const Json& branch : list(choice, "oneOf")) {
        const std::vector<Shape>& these = shapes(identify({&branch}));
        for (const Shape& shape : these) {
          if (std::ranges::all_of(earlier, [&](const Shape* other) { return are_apart(shape, *other, choice); }))
            continue;
          fail("\"oneOf\" is supported only if its branches differ in type or in a required constant; use \"anyOf\"");
        }
        for (const Shape& shape : these) earlier.push_back(&shape);
      }
    }
  }

 private:
  struct Entry {
    Parts parts;
    std::optional<std::vector<Shape>> shapes;
  };

  const Json& resolve(const std::string& reference) {
    effort_.spend(reference.size() / 8);
    const Json*& known = references_[reference];
    if (known) return *known;
    if (reference != "#" && !reference.starts_with("#/")) {
      fail("\"$ref\" must point into the same schema, as \"#/$defs/name\" does, got \"{:.200}\"", reference);
    }
    const Json* target = &document_;
    for (size_t at = 1; at < reference.size();) {
      const size_t end = std::min(reference.find('/', at + 1), reference.size());
      const std::string key = unescape_step(std::string_view(reference).substr(at + 1, end - at - 1));
      effort_.spend(target->size() / 8);
      size_t index = target->size();
      std::from_chars(key.data(), key.data() + key.size(), index);
      target = target->is_array() && index < target->size() ? &(*target)[index] : find(*target, key.c_str());
      if (!target) fail("\"$ref\" points to nothing: \"{:.200}\"", reference);
      at = end;
    }
    return *(known = target);
  }

  /// The types whose values the schema's own keywords restrict.
  Types read_keywords(const Json& schema) {
    Types restricted = 0;
    effort_.spend(20 + 20 * schema.size());
    for (const auto& [keyword, value] : schema.get_ref<const Json::object_t&>()) {
      if (const auto known = kKeywords.find(keyword); known != kKeywords.end()) {
        restricted |= known->second;
      } else if (strict_ && !keyword.starts_with("x-") && (keyword != "uniqueItems" || is_true(&value))) {
        fail("the schema keyword \"{:.100}\" is not supported", keyword);
      }
    }
    return restricted;
  }

  /// Adds `schema` to each of `options`, and multiplies them by its own alternatives.
  void expand(const Json& schema, std::vector<Parts>& options, int depth) {
    if (depth > kMaxSchemaDepth) {
      fail("the schema refers to itself outside any object or array, or chains more than {} references",
           kMaxSchemaDepth);
    }
    if (!schema.is_object() && !schema.is_boolean()) fail("a schema must be an object, got {}", schema.type_name());
    effort_.spend(10 + schema.size());
    const Json* negated = find(schema, "not");
    if (schema.is_boolean() || (negated && (is_true(negated) || (negated->is_object() && negated->empty())))) {
      if (!is_true(&schema)) options.clear();
      return;
    }
    const auto branch = [&](const Json& alternative) {
      for (const Parts& option : options) effort_.spend(10 + option.size());
      std::vector<Parts> copies = options;
      expand(alternative, copies, depth + 1);
      return copies;
    };
    static const Json null_type = {{"type", "null"}};
    const std::vector<Parts> nulls = is_true(find(schema, "nullable")) ? branch(null_type) : std::vector<Parts>();

    effort_.spend(options.size());
    for (Parts& option : options) option.push_back(&schema);
    if (const Json* reference = find(schema, "$ref")) expand(resolve(text(*reference, "$ref")), options, depth + 1);
    for (const Json& part : list(schema, "allOf")) expand(part, options, depth + 1);
    for (const char* keyword : {"anyOf", "oneOf"}) {
      if (!find(schema, keyword)) continue;
      std::vector<Parts> all;
      for (const Json& alternative : list(schema, keyword)) std::ranges::move(branch(alternative), back_inserter(all));
      options = std::move(all);
    }
    if (strict_ && find(schema, "oneOf") && choices_.insert(&schema).second) unchecked_.push_back(&schema);
    options.insert(options.end(), nulls.begin(), nulls.end());
  }

  Shape merge(const Parts& parts) {
    Shape shape;
    shape.strict = strict_;
    bool typed = false;
    effort_.spend(40);
    for (const Json* part : parts) {
      shape.restricted |= read_keywords(*part);
      if (const Json* type = find(*part, "type")) {
        shape.types &= read_types(*type);
        typed = true;
      }
    }
    for (const Json* part : parts) {
      if (const Json* value = find(*part, "const")) keep_literals({value}, shape);
      if (!find(*part, "enum")) continue;
      Parts values;
      for (const Json& value : list(*part, "enum")) values.push_back(&value);
      keep_literals(values, shape);
    }
    // Whoever lists properties or items and forgets the type means an object or an array.
    const Types implied = shape.restricted & (kArray | kObject);
    if (!typed && !shape.literals && implied != 0) shape.types = implied;
    if (shape.literals) {
      if (strict_ && (shape.types & implied) != 0) {
        fail("\"enum\" and \"const\" are not supported beside rules for items or properties");
      }
      shape.restricted = kAnyType;
    }

    if (shape.types & kNumber) merge_numbers(parts, shape);
    if (shape.types & kString) merge_strings(parts, shape);
    if (shape.types & kArray) merge_arrays(parts, shape);
    if (shape.types & kObject) merge_objects(parts, shape);
    return shape;
  }

  void keep_literals(const Parts& values, Shape& shape) {
    std::set<std::string> earlier;
    for (const Literal& value : shape.literals.value_or(std::vector<Literal>())) earlier.insert(value.json);
    std::vector<Literal> kept;
    Types types = 0;
    for (const Json* value : values) {
      Literal next = literal(*value);
      effort_.spend(20 + next.json.size());
      if ((next.type & shape.types) == 0 || (shape.literals && !earlier.contains(next.json))) continue;
      types |= next.type;
      kept.push_back(std::move(next));
    }
    shape.types = types;
    shape.literals = std::move(kept);
  }

  static void merge_numbers(const Parts& parts, Shape& shape) {
    for (const Json* part : parts) {
      read_bounds(*part, false, shape);
      read_bounds(*part, true, shape);
      if (const Json* divisor = find(*part, "multipleOf", &Json::is_number, "a number")) {
        if (divisor->get<double>() <= 0) fail("\"multipleOf\" must be above 0, got {}", divisor->get<double>());
        shape.divisors.push_back(decimal(*divisor));
      }
    }
  }

  void merge_strings(const Parts& parts, Shape& shape) {
    for (const Json* part : parts) {
      shape.min_length = std::max(shape.min_length, count(*part, "minLength").value_or(0));
      lower_to(shape.max_length, count(*part, "maxLength"));
      const Json* pattern = find(*part, "pattern");
      if (pattern) effort_.spend(shape.patterns.emplace_back(text(*pattern, "pattern")).size());
      const Json* format = find(*part, "format");
      if (!format) continue;
      const std::optional<std::string> known = format_pattern(text(*format, "format"));
      // zod has formats of its own, and gives their patterns.
      if (!known && !pattern && strict_) fail("the format \"{:.100}\" is not supported", text(*format, "format"));
      if (known && !known->empty()) effort_.spend(shape.patterns.emplace_back(*known).size());
    }
  }

  /// The schema of the item at `index`, in the spelling of draft 2020-12 or of draft 7.
  static const Json* item_schema(const Json& part, size_t index) {
    const Json* items = find(part, "items");
    if (items && items->is_array()) return index < items->size() ? &(*items)[index] : find(part, "additionalItems");
    const Json& first = list(part, "prefixItems");
    return index < first.size() ? &first[index] : items;
  }

  void merge_arrays(const Parts& parts, Shape& shape) {
    size_t listed = 0;
    for (const Json* part : parts) {
      shape.min_items = std::max(shape.min_items, count(*part, "minItems").value_or(0));
      lower_to(shape.max_items, count(*part, "maxItems"));
      const Json* items = find(*part, "items");
      listed = std::max(listed, items && items->is_array() ? items->size() : list(*part, "prefixItems").size());
    }
    for (size_t index = 0; index <= listed; ++index) {
      Parts schemas;
      for (const Json* part : parts) {
        effort_.spend(part->size());
        schemas.push_back(item_schema(*part, index));
      }
      (index < listed ? shape.first_items.emplace_back() : shape.later_items) = identify(schemas);
    }
  }

  static const std::string* discriminator(const Json& schema) {
    const Json* about = find(schema, "discriminator");
    const Json* name = about ? find(*about, "propertyName") : nullptr;
    return name ? &text(*name, "propertyName") : nullptr;
  }

  void merge_objects(const Parts& parts, Shape& shape) {
    Parts others, keys;
    for (const Json* part : parts) {
      others.push_back(find(*part, "additionalProperties"));
      keys.push_back(find(*part, "propertyNames"));
    }
    std::map<std::string_view, size_t> places;
    std::vector<Parts> schemas;
    const auto place = [&](const std::string& name) {
      effort_.spend(20 + parts.size() + name.size());
      const auto [entry, is_new] = places.try_emplace(name, schemas.size());
      if (is_new) {
        shape.properties.push_back({name, kAnyValue, false});
        schemas.push_back(others);
      }
      return entry->second;
    };
    for (size_t index = 0; index < parts.size(); ++index) {
      const Json* listed = find(*parts[index], "properties", &Json::is_object, "an object");
      if (!listed) continue;
      shape.open = false;
      for (const auto& [name, value] : listed->get_ref<const Json::object_t&>()) {
        const size_t at = place(name);
        schemas[at][index] = &value;
      }
    }
    const auto require = [&](const std::string& name) {
      const size_t at = place(name);
      shape.properties[at].required = true;
    };
    for (const Json* part : parts) {
      for (const Json& name : list(*part, "required")) require(text(name, "required"));
      if (const std::string* name = discriminator(*part)) require(*name);
    }
    for (size_t at = 0; at < schemas.size(); ++at) shape.properties[at].value = identify(schemas[at]);
    shape.other_values = identify(others);
    shape.open |= shape.other_values != kAnyValue;
    shape.keys = identify(keys);
  }

  bool share_no_value(const Shape& a, const Shape& b) {
    effort_.spend(1);
    if ((a.types & b.types) == 0) return true;
    if (!a.literals || !b.literals) return false;
    effort_.spend(a.literals->size() * b.literals->size());
    return std::ranges::find_first_of(*a.literals, *b.literals, {}, &Literal::json, &Literal::json) ==
           a.literals->end();
  }

  /// `a` must have a property whose value `b` cannot have there.
  bool has_telling_property(const Shape& a, const Shape& b, const Json& choice) {
    const std::string* named = discriminator(choice);
    return std::ranges::any_of(a.properties, [&](const Property& property) {
      effort_.spend(1 + b.properties.size());
      if (!property.required && !(named && *named == property.name)) return false;
      const auto twin = std::ranges::find(b.properties, property.name, &Property::name);
      for (const Shape& ours : shapes(property.value)) {
        for (const Shape& theirs : shapes(twin == b.properties.end() ? b.other_values : twin->value)) {
          if (!share_no_value(ours, theirs)) return false;
        }
      }
      return true;
    });
  }

  bool are_apart(const Shape& a, const Shape& b, const Json& choice) {
    if (share_no_value(a, b)) return true;
    return (a.types & b.types) == kObject && (has_telling_property(a, b, choice) || has_telling_property(b, a, choice));
  }

  const Json& document_;
  bool strict_;
  Effort& effort_;
  std::deque<Entry> entries_;
  std::map<Parts, SchemaId> ids_;
  std::map<std::string, const Json*> references_;
  std::set<const Json*> choices_;
  Parts unchecked_;
};

Schema::Schema(const Json* document, bool strict, Effort& effort) {
  static const Json no_properties = {{"properties", Json::object()}};
  if (!document || document->is_null()) document = &no_properties;
  reader_ = std::make_unique<Reader>(*document, strict, effort);
  root_ = reader_->identify({document});
}

Schema::~Schema() = default;

const std::vector<Shape>& Schema::shapes(SchemaId id) {
  const std::vector<Shape>& shapes = reader_->shapes(id);
  reader_->check_exclusive_choices();
  return shapes;
}

Types Schema::property_types(std::string_view name) {
  Types types = 0;
  for (const Shape& object : shapes(root_)) {
    if ((object.types & kObject) == 0) continue;
    const auto listed = std::ranges::find(object.properties, name, &Property::name);
    if (listed == object.properties.end() && !object.open) continue;
    for (const Shape& shape : shapes(listed == object.properties.end() ? object.other_values : listed->value)) {
      types |= shape.types;
    }
  }
  return types;
}

}  // namespace terrace::grammar
